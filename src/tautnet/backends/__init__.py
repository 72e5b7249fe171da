"""Devices that run graphs. Other packages import only `backends.base`, `backends.dataset` and `backends.registry`."""
