"""Writes conversations as token ids, to prompt a chat model or to train one."""
