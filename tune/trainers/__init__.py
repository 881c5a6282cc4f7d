"""Each module or package here is one way to train a config, and names its class `TRAINER`."""
