[
    sh_test(
        name = "device_test_%d" % index,
        size = "small",
        srcs = ["use_device.sh"],
    )
    for index in range(6)
]
