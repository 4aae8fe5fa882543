"""Where the tests run in the user's own process, under one lease: `--pdb`, and a replay."""
