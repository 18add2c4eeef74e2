"""An imitation of OpenCode. A player turns scripts into frames, and REST is a fold of the frames."""
