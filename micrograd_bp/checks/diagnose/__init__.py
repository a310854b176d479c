"""Why a network with right gradients does not learn.

A size is a root mean square over the rows, and "a constant" is the best constant output.

- unreachable_targets: the output's activation keeps the loss above its least by 2% of a constant's.
- unscaled: an input's size is over 30, or over 100 times another's range; no input's range reaches
  0.01; or, under a squared error, a target's size is over 100. A column that is at its least in 80%
  of the rows, like a corner pixel, does not count as small.
- symmetric: hidden units have the same z and δ on every row.
- exploding: a layer's δ is over 100 times the last layer's, or a number overflows.
- dead: over 65% of a hidden layer's ReLUs, or any output that is wrong, are off on every row; or a
  whole layer is off on rows that hold 90% of the error.
- saturated: over 75% of a hidden layer's activations have under 5% of the steepest slope; 90% of
  the error is on outputs that are flatter still; or an entropy is 15 times a constant's.
- vanishing: a layer's δ is under 0.0015 of the last layer's, or each step back divides it by
  over 100.

Once the loss is under a fifth of a constant's, only unreachable_targets, symmetric and over 80%
dead are findings. The rest become notes.
"""
