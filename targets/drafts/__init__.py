"""Drafts manifests: for one function from its prototype, or for a whole scheme from its API."""
