"""Short cuts through a training step. All pass one gate, `private_api.available`."""
