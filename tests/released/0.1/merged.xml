<?xml version="1.0" encoding="utf-8"?>
<testsuites>
 <testsuite name="pytest" tests="18" failures="3" errors="3" skipped="5" time="0.283">
  <properties>
   <property name="accelrun.pool" value="2 simulated amd devices"/>
   <property name="accelrun.pool" value="2 simulated nvidia devices"/>
  </properties>
  <testcase classname="" name="test_absent" time="0.000">
   <skipped type="pytest.skip" message="no such library"></skipped>
  </testcase>
  <testcase classname="test_stops" name="test_first" time="0.019">
   <properties>
    <property name="accelrun.devices" value="sim-amd-1,sim-amd-0"/>
   </properties>
   <failure message="assert 0">&gt;   def test_first(): assert 0
                      ^^^^^^^^
E   assert 0

test_stops.py:4: AssertionError</failure>
  </testcase>
  <testcase classname="test_stops" name="test_leaks" time="0.003">
   <properties>
    <property name="accelrun.devices" value="sim-amd-1,sim-amd-0"/>
   </properties>
  </testcase>
  <testcase classname="test_stops" name="test_never" time="0.000">
   <error message="the run ended before this test had a verdict"></error>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_fails" time="0.090">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
   <failure message="AssertionError: arithmetic
assert (1 + 1) == 3">In shard 1/1 on host-a (2 simulated nvidia devices):
self = &lt;test_suite.TestEndings object at 0x7f36fa768f10&gt;

    def test_fails(self):
        print(&apos;kernel\t&lt;gemm&gt; &amp; &quot;naïve&quot; \x1b[31mred&apos;)
&gt;       assert 1 + 1 == 3, &quot;arithmetic&quot;
E       AssertionError: arithmetic
E       assert (1 + 1) == 3

test_suite.py:41: AssertionError
----- Captured stdout call -----
kernel	&lt;gemm&gt; &amp; &quot;naïve&quot; #x1B[31mred


In shard 2/2 on host-b (2 simulated amd devices):
self = &lt;test_suite.TestEndings object at 0x7ff7c5e79190&gt;

    def test_fails(self):
        print(&apos;kernel\t&lt;gemm&gt; &amp; &quot;naïve&quot; \x1b[31mred&apos;)
&gt;       assert 1 + 1 == 3, &quot;arithmetic&quot;
E       AssertionError: arithmetic
E       assert (1 + 1) == 3

test_suite.py:41: AssertionError
----- Captured stdout call -----
kernel	&lt;gemm&gt; &amp; &quot;naïve&quot; #x1B[31mred
</failure>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_huge" time="0.000">
   <skipped type="pytest.skip" message="needs 64 devices, but the pool has 2 simulated nvidia devices"></skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_setup" time="0.013">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
   <error message="OSError: no fixture">In shard 1/1 on host-a (2 simulated nvidia devices):
@pytest.fixture
    def broken():
&gt;       raise OSError(&quot;no fixture&quot;)
E       OSError: no fixture

test_suite.py:9: OSError

In shard 1/2 on host-b (2 simulated amd devices):
@pytest.fixture
    def broken():
&gt;       raise OSError(&quot;no fixture&quot;)
E       OSError: no fixture

test_suite.py:9: OSError</error>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_skips" time="0.005">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
   <skipped type="pytest.skip" message="not today"></skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_transport[shm]" time="0.005">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
    <property name="accelrun.variant" value="shm"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_transport[silent]" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
    <property name="accelrun.variant" value="silent"/>
   </properties>
   <failure message="variant silent is not proven: the test passed, but no output of the variant matched &quot;via efa&quot;">In shard 1/1 on host-a (2 simulated nvidia devices):
variant silent is not proven: the test passed, but no output of the variant matched &quot;via efa&quot;
----- Captured stdout call -----
via tcp


In shard 2/2 on host-b (2 simulated amd devices):
variant silent is not proven: the test passed, but no output of the variant matched &quot;via efa&quot;
----- Captured stdout call -----
via tcp
</failure>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_transport[trial]" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
    <property name="accelrun.variant" value="trial"/>
   </properties>
   <skipped type="pytest.xfail" message="a probe, which does not fail the run">In shard 1/1 on host-a (2 simulated nvidia devices):
variant trial is not proven: the test passed, but no output of the variant matched &quot;via rdma&quot;

In shard 2/2 on host-b (2 simulated amd devices):
variant trial is not proven: the test passed, but no output of the variant matched &quot;via rdma&quot;</skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_xfails" time="0.085">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
   <skipped type="pytest.xfail" message="known">In shard 1/1 on host-a (2 simulated nvidia devices):
self = &lt;test_suite.TestEndings object at 0x7fc22e276690&gt;

    @pytest.mark.xfail(reason=&quot;known&quot;)
    def test_xfails(self):
&gt;       raise ValueError
E       ValueError

test_suite.py:51: ValueError

In shard 2/2 on host-b (2 simulated amd devices):
self = &lt;test_suite.TestEndings object at 0x7f8bbd736910&gt;

    @pytest.mark.xfail(reason=&quot;known&quot;)
    def test_xfails(self):
&gt;       raise ValueError
E       ValueError

test_suite.py:51: ValueError</skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_xpasses" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_own" time="0.052">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_pool" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_whole" time="0.001">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_wide" time="0.004">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="accelrun" name="merge" time="0.000">
   <error message="the run on host-b (2 simulated amd devices) is incomplete: it ended early, with pytest&apos;s exit code 1">the run on host-b (2 simulated amd devices) is incomplete: it ended early, with pytest&apos;s exit code 1
shard 1/1 on host-a (2 simulated nvidia devices): --accel-strict: 2 skips that allow-skips does not list, such as test_absent.py
4 tests failed
1 test had no verdict
2 tests ran in no lane; add a lane that can, or an entry in allow-skips</error>
  </testcase>
 </testsuite>
</testsuites>
