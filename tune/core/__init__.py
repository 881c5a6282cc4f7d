"""The records, the trainer protocol and the errors. Nothing here imports another part of tune."""
