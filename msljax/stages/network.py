"""The evaluator that scores and corrects poses with a Flax network on a sampling pattern."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Bool, Float

from msljax.classifiers import Predictor, Variables, Votes, standardised, with_masks
from msljax.features import Features
from msljax.geometry import Array, Pose, ellipse
from msljax.imaging import Grid
from msljax.stages.candidates import Evaluation


@struct.dataclass(eq=False)
class Network:
    """An evaluator that samples a pattern under each pose and gives the samples to a network.

    The network predicts a score, and optionally a correction to the pose and the landmarks.

    Attributes:
      features: samples the pattern under each pose.
      trunk: the hidden layers; see `msljax.classifiers.networks`.
      standardise: whether each pose's samples are brought to zero mean and unit variance. If not,
        as for CT, they are only mapped from [0, 1] to [-2, 2].
      points: the pattern, in the box frame.
      step_unit: for each pose parameter, the correction that an output of 1 stands for. With 0 the
        parameter is not corrected. It is empty if the network only scores.
      shear_unit: the shear that an output of 1 stands for, or empty if none is predicted. The shear
        gives a second estimate of the rotation; see `msljax.geometry.ellipse`.
      landmark_mean: each landmark's mean position in the box frame.
      landmark_unit: the offset from that mean that an output of 1 stands for.
      rotation_variance_factor: multiplies the variance of the predicted rotation where a shear is
        predicted too. Training hypotheses are only a few degrees from the truth, so the network is
        confident of a small rotation even where the image shows none. On a round object, the shear
        has to outweigh that confidence.
      variables: the parameters and pruning masks. It is empty until `initialised` is called.
    """

    features: Features = struct.field(pytree_node=False)
    trunk: nn.Module = struct.field(pytree_node=False)
    standardise: bool = struct.field(pytree_node=False)
    points: Float[Array, "points dim"]
    step_unit: Float[Array, " parameters"]
    shear_unit: Float[Array, " shears"]
    landmark_mean: Float[Array, "landmarks dim"]
    landmark_unit: Float[Array, "landmarks dim"]
    rotation_variance_factor: float = struct.field(pytree_node=False, default=300.0)
    variables: Variables = dataclasses.field(default_factory=dict)

    @property
    def predictor(self) -> Predictor:
        """The whole Flax module."""
        return Predictor(
            self.trunk, self.step_unit.size + self.shear_unit.size + self.landmark_mean.size
        )

    def __call__(self, grid: Grid, poses: Pose) -> Evaluation:
        """Evaluates a batch of poses. With linear interpolation it is differentiable in them."""
        score, values, precisions = self.votes(self.features(grid, poses, self.points)).pooled()
        ends = np.cumsum([self.step_unit.size, self.shear_unit.size])
        outputs, shear, box_landmarks = jnp.split(values, ends, axis=1)
        step: Array = outputs * self.step_unit
        if self.shear_unit.size:
            of_step, of_shear, _ = jnp.split(1 / precisions, ends, axis=1)
            variances = (
                self.rotation_variance_factor * of_step * self.step_unit**2,
                of_shear * self.shear_unit**2,
            )
            step = ellipse.with_shear(poses, step, shear * self.shear_unit, *variances)
        box_landmarks = box_landmarks.reshape(len(score), *self.landmark_mean.shape)
        landmarks = self.landmark_mean + box_landmarks * self.landmark_unit
        return Evaluation(score, step if step.size else None, landmarks)

    def outputs_for(
        self,
        step: Float[Array, "poses parameters"],
        shear: Float[Array, "poses shears"],
        box_landmarks: Float[Array, "poses landmarks dim"],
    ) -> Float[jax.Array, "poses outputs"]:
        """The outputs that stand for these corrections and landmarks.

        An output is not finite where its unit is 0.
        """
        box_landmarks = ((box_landmarks - self.landmark_mean) / self.landmark_unit).reshape(
            len(step), -1
        )
        return jnp.concatenate([step / self.step_unit, shear / self.shear_unit, box_landmarks], -1)

    def votes(self, samples: jax.Array, kept: Bool[Array, " points"] | None = None) -> Votes:
        """The network's raw outputs. `kept` marks the points that pruning has left so far."""
        samples = standardised(samples, kept) if self.standardise else 4 * samples - 2
        votes = self.predictor.apply({"params": self.variables["params"]}, samples)
        assert isinstance(votes, Votes)
        return votes

    def initialised(self, key: jax.Array) -> "Network":
        """The network with random parameters, none of them pruned."""
        dim = self.points.shape[-1]

        def fresh(key: jax.Array) -> Variables:
            pose = Pose(jnp.zeros((1, dim)), jnp.eye(dim)[None], jnp.ones((1, dim)))
            like = jax.eval_shape(self.features, Grid.placeholder(dim), pose, self.points)
            return self.predictor.init(key, jnp.zeros(like.shape))["params"]

        return dataclasses.replace(self, variables=with_masks(jax.jit(fresh)(key)))
