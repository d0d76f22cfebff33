"""Lays a tree out as rows, and folds, searches and describes those rows."""
