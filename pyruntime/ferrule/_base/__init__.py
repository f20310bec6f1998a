"""What every other part needs: errors, files, the sources of models, and profiling."""
