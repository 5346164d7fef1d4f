"""tvla on a ChipWhisperer. Only scope.py and link.py call on its package."""
