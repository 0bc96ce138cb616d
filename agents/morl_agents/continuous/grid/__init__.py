"""An agent for a few continuous dimensions, which plans on a finite model of its steps."""
