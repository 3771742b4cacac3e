"""What the end of a fit means, in words."""

from xband.protocols import Outcome

REASONS = {
    Outcome.CONVERGED: "converged",
    Outcome.NOT_CONVERGED: "did not converge",
    Outcome.TOO_FEW_VALUES: "there are fewer values than parameters",
    Outcome.NOT_FINITE: (
        "the loss is not finite: the model gives NaN or infinity, or the model or the data lie outside what "
        "the observation model allows"
    ),
    Outcome.MODEL_RAISED: "the model's function raised an exception",
}
