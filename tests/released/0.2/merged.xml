<?xml version="1.0" encoding="utf-8"?>
<testsuites>
 <testsuite name="pytest" tests="30" failures="2" errors="1" skipped="6" time="0.882">
  <properties>
   <property name="accelrun.pool" value="1 simulated amd device"/>
   <property name="accelrun.pool" value="2 simulated nvidia devices"/>
   <property name="accelrun.pool" value="3 simulated nvidia devices"/>
  </properties>
  <testcase classname="" name="test_absent" time="0.000">
   <skipped type="pytest.skip" message="could not import &apos;absent&apos;: No module named &apos;absent&apos;"></skipped>
  </testcase>
  <testcase classname="test_suite.TestContextEndings" name="test_follows" time="0.012">
   <properties>
    <property name="accelrun.devices" value="sim-amd-0"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestContextEndings" name="test_poisons" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-amd-0"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_fails" time="0.048">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
   <failure message="AssertionError: arithmetic
assert (1 + 1) == 3">test_suite.py:55: in test_fails
    assert 1 + 1 == 3, &quot;arithmetic&quot;
E   AssertionError: arithmetic
E   assert (1 + 1) == 3
----- Captured stdout call -----
kernel	&lt;gemm&gt; &amp; &quot;naïve&quot; #x1B[31mred
</failure>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_flaky" time="0.001">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
   <flakyFailure message="AssertionError: chance" type="failure">
    <stackTrace>AssertionError: chance</stackTrace>
   </flakyFailure>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_huge" time="0.000">
   <skipped type="pytest.skip" message="needs 64 devices, but the pool has 2 simulated nvidia devices"></skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_quarantined_fails" time="0.008">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
   <skipped type="pytest.xfail" message="quarantined">In shard 1/1 on host-a (2 simulated nvidia devices):
test_suite.py:84: in test_quarantined_fails
    raise TimeoutError(&quot;no rendezvous&quot;)
E   TimeoutError: no rendezvous

In the run on host-b (1 simulated amd device):
test_suite.py:84: in test_quarantined_fails
    raise TimeoutError(&quot;no rendezvous&quot;)
E   TimeoutError: no rendezvous</skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_quarantined_passes" time="0.001">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_ranks" time="0.004">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_setup" time="0.007">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
   <error message="OSError: no fixture">test_suite.py:13: in broken
    raise OSError(&quot;no fixture&quot;)
E   OSError: no fixture</error>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_skips" time="0.001">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
   <skipped type="pytest.skip" message="not today"></skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_transport[shm]" time="0.003">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
    <property name="accelrun.variant" value="shm"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_transport[silent]" time="0.006">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
    <property name="accelrun.variant" value="silent"/>
   </properties>
   <failure message="variant silent is not proven: the test passed, but no output of the variant matched &quot;via efa&quot;">variant silent is not proven: the test passed, but no output of the variant matched &quot;via efa&quot;
----- Captured stdout call -----
via tcp
</failure>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_transport[trial]" time="0.006">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
    <property name="accelrun.variant" value="trial"/>
   </properties>
   <skipped type="pytest.xfail" message="a probe, which does not fail the run">variant trial is not proven: the test passed, but no output of the variant matched &quot;via rdma&quot;</skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_xfails" time="0.008">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
   <skipped type="pytest.xfail" message="known">test_suite.py:65: in test_xfails
    raise ValueError
E   ValueError</skipped>
  </testcase>
  <testcase classname="test_suite.TestEndings" name="test_xpasses" time="0.005">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_killed" time="0.011">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_sums[0]" time="0.118">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_sums[1]" time="0.115">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_sums[2]" time="0.115">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-2"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_sums[3]" time="0.111">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-2"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_sums[4]" time="0.116">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestHostEndings" name="test_sums[5]" time="0.105">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestOrderEndings" name="test_prepares" time="0.001">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite.TestOrderEndings" name="test_uses" time="0.001">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_narrow" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_own" time="0.063">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_pool" time="0.002">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_whole" time="0.008">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-1"/>
   </properties>
  </testcase>
  <testcase classname="test_suite" name="test_wide" time="0.003">
   <properties>
    <property name="accelrun.devices" value="sim-nvidia-0,sim-nvidia-1"/>
   </properties>
  </testcase>
 </testsuite>
</testsuites>
