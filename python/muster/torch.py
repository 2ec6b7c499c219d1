"""Importing this makes `init_method="muster://..."` work. From torch 2.5 on, it does anyway."""

import _muster_hooks

_muster_hooks.register_url_scheme()
