"""Each file of `gpus verify --record` in tests/data/recordings, played to the readers."""

from pathlib import Path

import pytest

from tests.support.playback import play_and_check

RECORDINGS = Path(__file__).parents[1] / "data/recordings"


@pytest.mark.parametrize("name", sorted(path.name for path in RECORDINGS.iterdir()))
def test_the_readers_count_the_recorded_loads(name, tmp_path, monkeypatch):
    play_and_check(RECORDINGS / name, tmp_path, monkeypatch)
