"""Records a bench's USB transfers in a file, and replays them in the bench's place."""
