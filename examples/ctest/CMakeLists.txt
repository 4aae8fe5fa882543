cmake_minimum_required(VERSION 3.16)
project(accelrun_example NONE)
enable_testing()
find_program(ACCELRUN accelrun)

# The launcher: each test waits for its lease, among all the jobs of the host.
function(add_device_test name devices)
  add_test(NAME ${name} COMMAND ${ACCELRUN} exec --devices ${devices} -- ${ARGN})
endfunction()

foreach(index RANGE 1 6)
  add_device_test(single_${index} 1 ${CMAKE_CURRENT_SOURCE_DIR}/use_device.sh)
endforeach()
add_device_test(pair 2 ${CMAKE_CURRENT_SOURCE_DIR}/use_device.sh)

# With a resource file from `accelrun devices --ctest`, CTest starts no more tests than there are
# devices, so that none spends its time-out waiting. Without that file these lines do nothing.
foreach(index RANGE 1 6)
  set_property(TEST single_${index} PROPERTY RESOURCE_GROUPS "gpus:1")
endforeach()
set_property(TEST pair PROPERTY RESOURCE_GROUPS "2,gpus:1")
