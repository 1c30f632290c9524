import re
import subprocess
import sys
import urllib.request


def test_the_demo_tells_its_story_and_serves_the_pages(tmp_path):
    argv = [sys.executable, "-m", "jobwarden", "demo", "--serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as demo:
        try:
            said = ""
            while "Ctrl-C" not in said:
                said += (line := demo.stdout.readline())
                assert line, said
            url = re.search(r"The pages are at (\S+)", said)[1]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as page:
                assert "103" in page.read().decode()
        finally:
            demo.terminate()
    for expected in (
        "are simulated",
        "Job 101 (train-resnet): spared.",
        "Job 102 (slow-start): warned, then recovered.",
        "Job 103 (lost-rank): warned, then cancelled.",
        "jobwarden extend 103",
        "[stalled]",
    ):
        assert expected in said
    assert re.search(r"Job 103 +lost-rank +CANCELLED", said)
