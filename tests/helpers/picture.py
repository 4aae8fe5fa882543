"""Takes the README's picture: the page of a run of sleeping tests on a simulated pool."""

import sys
import tempfile
from pathlib import Path

import mixed_suite
from browser import chromium, set_theme
from lab import ONE, Lab

MORE = """
    @pytest.mark.accel(variants=["shm", "net"], devices=2)
    def test_all_reduce(accel):
        print(f"rank 0 via {accel.variant.upper()}/direct")
        time.sleep(0.6)
    def test_pipeline():
        time.sleep(0.3)
        if fakegpu.count() < 2: pytest.skip("needs 2 devices")
        time.sleep(0.4)
    @pytest.mark.accel(devices=1)
    def test_softmax():
        time.sleep(0.5)
        assert 0.98 == pytest.approx(1)
    @pytest.mark.accel(ranks=2)
    def test_broadcast(accel):
        time.sleep(0.5)
        assert accel.rank == 0, "the tensor is stale"
    @pytest.mark.accel(devices=1, retries=2)
    def test_convergence():
        time.sleep(0.4)
        is_first = not os.path.exists("tried")
        open("tried", "w").close()
        assert not is_first, "the loss is 0.31"
    @pytest.mark.accel(devices=2, needs=["multicast"])
    def test_multimem(): pass
"""

with tempfile.TemporaryDirectory() as folder:
    lab = Lab(Path(folder))
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.write("accelrun.toml", 'variants.shm.proof = "via SHM/"\nvariants.net.proof = "via NET/"')
    lab.write("test_mixed.py", mixed_suite.source())
    lab.module(MORE, "test_model.py")
    lab.accel(ONE, "--accel-html=run.html", "--accel-recheck=skips").expect(1, "2 failed")
    with chromium(1280, 800) as driver:
        driver.get((lab.project / "run.html").as_uri())
        set_theme(driver, sys.argv[2] if len(sys.argv) > 2 else "light")
        driver.save_screenshot(sys.argv[1])
