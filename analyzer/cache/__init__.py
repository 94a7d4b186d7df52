"""The one decision that shadow and serving share: which stored answer, if any, a call gets."""
