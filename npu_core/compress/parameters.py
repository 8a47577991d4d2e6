"""The compression methods by name, and every tuned constant of the search."""

from dataclasses import dataclass, replace
from enum import StrEnum


class Method(StrEnum):
    """A technique that the search may use. The value is its name in the settings."""

    ROUNDING = "rounding"
    CHANNEL_PRUNING = "channel-pruning"
    LOW_RANK = "low-rank"
    EARLY_STRIDE = "early-stride"
    SPARSITY_2_4 = "sparsity-2-4"
    GELU = "gelu"
    NEAREST_RESIZE = "nearest-resize"
    LEAKY_RELU = "leaky-relu"
    SOFTMAX_EXPECTATION = "softmax-expectation"
    SHORT_SOFTMAX = "short-softmax"
    LABEL_TRAINING = "label-training"

    @property
    def label(self) -> str:
        """What reports call it."""
        return _LABELS[self]


_LABELS = {
    Method.ROUNDING: "rate-aware rounding",
    Method.CHANNEL_PRUNING: "channel pruning",
    Method.LOW_RANK: "low-rank splitting",
    Method.EARLY_STRIDE: "lower resolution",
    Method.SPARSITY_2_4: "2:4 sparsity",
    Method.GELU: "SiLU as GELU",
    Method.NEAREST_RESIZE: "nearest resizing",
    Method.LEAKY_RELU: "PReLU as leaky ReLU",
    Method.SOFTMAX_EXPECTATION: "softmax expectation",
    Method.SHORT_SOFTMAX: "short softmax",
    Method.LABEL_TRAINING: "training on labels",
}
FINE_TUNING = "fine-tuning"
"""What reports call distillation, which is no method of its own: it mends what the methods break."""


@dataclass(frozen=True)
class Damping:
    """What is added to the diagonal of a K-FAC factor, as shares of each entry and of the mean entry."""

    own: float
    mean: float


@dataclass(frozen=True)
class Quota:
    """How many samples a phase gets: as many as `work` multiplications of forward passes allow, within bounds."""

    work: float
    least: int
    most: int


@dataclass(frozen=True)
class CompressionParameters:
    """What the user chooses about the search, and the constants that were tuned by measurement."""

    skipped: tuple[Method, ...] = ()
    """The methods that are switched off."""
    training_effort: float = 1.0
    """Multiplies the samples that are trained on. At zero, nothing is fine-tuned."""

    # The distortions to try, as shares of the one that should just spend the allowed drop.
    fine_levels: tuple[float, ...] = (0.35, 0.65, 0.9, 1.1, 1.3, 1.55, 1.8)
    """Where the drop can be forecast."""
    coarse_levels: tuple[float, ...] = (0.1, 0.35, 0.5, 0.62, 0.73, 0.84, 0.95)
    """The same with `few_samples`. The bound then rests on the forecast, and so fails from about 0.8 on."""
    few_samples: int = 2000
    piloted_levels: tuple[float, ...] = (0.25, 0.42, 0.55, 0.67, 0.78, 0.9)
    """For a detector whose pilot gave a forecast. Otherwise it has the next."""
    detection_levels: tuple[float, ...] = (0.1, 0.25, 0.45, 0.7, 1.0, 1.4)
    wide_levels: tuple[float, ...] = (0.03, 0.12, 0.35, 0.7, 1.4, 3.0, 7.0)
    """Where nothing foretells what distortion costs."""
    label_training_reach: float = 1.7
    """The points by which the levels reach further after training on labels. No bound counts on them."""
    detection_nats: float = 18.0
    """The detection loss that would cost all of a detector's mAP, at the rate of small losses."""
    disagreement_per_root_nat: float = 30.0
    """Disagreement with the original grows as the size of the noise, not as its square."""
    usual_error_share: float = 0.1
    """A regressor's squared error over its targets' variance, as a guess for metrics that are not percentages."""

    # The forecast of a classifier's drop.
    plausible_points_per_nat: tuple[float, float] = (15.0, 100.0)
    """An estimate from a few hundred samples, which may be memorised, is kept within these."""
    forecast_doubt: float = 0.4
    """The standard error of a forecast, as a share of it."""

    # The forecast of a detector's drop.
    pilot_nats: float = 3.0
    """The distortion of the pilot, which costs about a quarter of a detector's mAP."""
    pilot_exponent: float = 0.7
    """Up to the pilot's, the drop is taken to grow as this power of the distortion."""
    pilot_errors: float = 3.0
    pilot_most_share: float = 0.35
    """Its drop counts if it is at least `pilot_errors` standard errors, and at most this share of the mAP."""

    # Samples. They follow from the model's size, never from the clock.
    fisher_samples: Quota = Quota(200e9, 96, 2048)
    held_out_samples: Quota = Quota(40e9, 32, 768)
    shape_tuning_samples: Quota = Quota(200e9, 128, 3072)
    rounding_tuning_samples: Quota = Quota(250e9, 128, 6144)
    label_samples: Quota = Quota(700e9, 0, 2**14)
    quick_fisher_samples: Quota = Quota(20e9, 96, 768)
    """This and the next two hold without fine-tuning."""
    quick_held_out_samples: Quota = Quota(5e9, 32, 256)
    quick_refit_samples: Quota = Quota(6e9, 64, 512)
    range_samples: int = 128
    """For the ranges of new tensors."""
    ample_samples: int = 400
    """With fewer real samples than this, the counts shrink in proportion: more variations would add little."""

    # What is saved on a large model, for which every sample is dear. `for_large_model` has the rest.
    large_work: float = 3e8
    """The multiplications in a forward pass from which a model is large."""
    shape_steps: int = 2
    """How often the shape changes for each candidate."""
    edits_face_shapes: bool = True
    """Whether a graph edit must beat the changes of shape too, which are then priced twice, or only rounding."""
    keeps_fisher: bool = False
    """Whether a change of shape estimates the Fisher matrices of new layers only."""

    # The distillation loss.
    temperature: float = 2.0
    """Softer probabilities let confident samples count too. Calibration data is often memorised, so most are."""
    most_doubt: float = 0.85
    """Probabilities are not softened if that spreads them wider than this, as it hides the classes that can win."""
    detection_temperature: float = 1.3
    """Lower, or a detector's thousands of empty cells would outweigh its objects."""
    box_tolerance: float = 0.1
    """The error in a box's edge, as a share of its size, that costs half a nat."""

    # Augmentation.
    shift: float = 1 / 8
    mixup_alpha: float = 0.4
    zoom: float = 1.4
    gentle_shift: float = 1 / 16
    """This and the next hold for a large pool of samples, which is best followed closely."""
    gentle_mixup_alpha: float = 0.05
    large_pool: int = 4000
    """Too many samples to learn by heart."""

    # K-FAC.
    output_damping: Damping = Damping(0.3, 0.1)
    """A channel that was silent on every sample seems free to take others' errors, until those wake it."""
    input_damping: Damping = Damping(0.015, 1e-3)
    shrinkage: float = 0.25
    """More damping for a factor that was fitted to few vectors, which would call most directions free."""
    evening: float = 4.0
    """How much harder such a factor's outputs are drawn to their mean. A class that no sample shows still matters."""
    views_of_a_sample: int = 3
    """The variations of one sample that teach a factor as much as new samples would."""

    # Fine-tuning. A step scale is the noise of the first steps, as a multiple of the loss that is left.
    batch_size: int = 32
    momentum: float = 0.5
    tuning_damping: Damping = Damping(0.1, 0.1)
    """More than rounding needs: a step trusts the Fisher matrix far from where it was estimated."""
    shape_step_scale: float = 0.7
    rounding_step_scale: float = 0.35
    """Much of what rounding loses cannot be trained away."""
    few_weights: int = 25_000
    """A model with more takes shorter steps after rounding, as the same samples tell less about each weight."""
    label_step_scale: float = 0.18
    label_temperature: float = 1.5
    """So that nothing is gained by mere confidence in memorised samples."""

    # Rounding.
    step_factors: tuple[float, ...] = (0.65, 0.76, 0.88, 1.02)
    """The step sizes to try, as multiples of the one that theory gives."""
    price_share: float = 0.6
    """A weight that is rounded down to save bits passes a larger error on, which costs bits further along."""
    stage_shares: tuple[float, ...] = (0.25, 0.5, 0.7, 0.85, 0.95)
    """The shares of all weights after which rounding stops for fine-tuning."""

    # Planning.
    most_widths: int = 5
    """The widths of a group of channels that are compiled for their cycles."""
    most_ranks: int = 3
    factor_bits: float = 1.2
    """The bits of a low-rank factor's weight, over those of the layer that it came from."""
    sparse_bits: float = 0.8
    """The bits of a layer with the 2:4 pattern, over those that it had."""
    first_slice: float = 0.15
    """The share of a layer's weights that must arrive before it can start."""
    pruning_excess: float = 1.2
    """Measured over forecast distortion of channel pruning, until it has been measured."""
    overshoot: float = 1.35
    """A rounding that distorts this much more than was planned is done again."""
    aim_inside: float = 0.97
    """The share of a budget to aim for, since forecasts err and a near miss costs a whole candidate."""
    budget_weight: float = 4.0
    """How much more a missed budget counts than the objective."""

    def for_large_model(self) -> "CompressionParameters":
        """Fewer and cheaper steps. A few hundred samples hardly train millions of weights, so K-FAC gets most."""
        return replace(
            self,
            fine_levels=(0.35, 0.8, 1.3),
            coarse_levels=(0.25, 0.42, 0.55, 0.67),  # the rest of the allowance buys 2%, and risks all of it
            detection_levels=(0.15, 0.4, 0.7, 1.05),
            fisher_samples=Quota(400e9, 96, 2048),
            shape_tuning_samples=Quota(60e9, 64, 3072),
            rounding_tuning_samples=Quota(20e9, 32, 6144),
            wide_levels=(0.03, 0.35, 1.4, 7.0),
            range_samples=64,
            shape_steps=1,
            edits_face_shapes=False,
            keeps_fisher=True,
            batch_size=8,
            step_factors=(0.72, 0.9),
            stage_shares=(),
        )

    def allows(self, method: Method) -> bool:
        return method not in self.skipped


DEFAULTS = CompressionParameters()
