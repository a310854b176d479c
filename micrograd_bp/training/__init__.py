"""Running a model over rows of data: training, prediction and the objective."""
