"""Reads a download: which files it holds, whose they are, and which lesson each notebook answers.

A download is what the instructor gives to `jaxtutor grade`: a zip from an LMS, a folder, or a
single notebook. Start with `download.read_download`.
"""
