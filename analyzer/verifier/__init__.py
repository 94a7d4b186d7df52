"""Judges afterwards whether a hit's answer agrees with the real one."""
