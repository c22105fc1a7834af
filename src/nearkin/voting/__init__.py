"""From neighbours to answers: who votes, with what weight, and which class wins."""
