"""A pytest process that the binary starts. It collects once, and runs the tests it is given."""
