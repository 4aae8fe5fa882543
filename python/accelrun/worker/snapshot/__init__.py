"""Lets a worker leave a copy of itself behind as it starts, from which later workers are forked."""
