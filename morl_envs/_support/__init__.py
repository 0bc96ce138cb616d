"""What every layer needs and no user calls: argument checks, errors, files and compiling."""
