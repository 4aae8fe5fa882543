"""What more than one kind of process uses."""
