from jobwarden.probes import gpu_sources


def test_the_source_whose_driver_is_loaded_is_picked_and_otherwise_the_first(monkeypatch, tmp_path):
    table = {str(tmp_path / name): lambda name=name: name for name in ("first", "second")}
    monkeypatch.setattr(gpu_sources, "GPU_SOURCES", table)
    assert gpu_sources.open_gpu_source() == "first"
    (tmp_path / "second").touch()
    assert gpu_sources.open_gpu_source() == "second"
