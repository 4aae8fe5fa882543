"""`[[commands]]`: shell lines as pytest's items. The binary runs and judges each line."""
