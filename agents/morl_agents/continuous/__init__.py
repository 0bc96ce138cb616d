"""An agent for continuous observations, which plans on a finite model of its steps."""
