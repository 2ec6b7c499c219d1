"""Import this module to make `init_method="muster://..."` work with PyTorch before 2.5. Later
versions find the scheme by themselves."""

import _muster_hooks

_muster_hooks.register_url_scheme()
