"""Reads Nomad's job files, with no need of Nomad itself."""

from fairpack.nomad.files import load_job

__all__ = ["load_job"]
