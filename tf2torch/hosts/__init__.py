"""All that we know of other libraries' insides: private names and stack frames.

A DataLoader tells its dataset neither the batch size nor what becomes of the items, and trainers
tell it nothing at all. `make torch-versions` tests these modules on other releases of torch.
"""
