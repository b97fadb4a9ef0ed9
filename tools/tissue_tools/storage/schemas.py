"""The stored form of the core's values.

The field names of these schemas are keys in users' files, and never change. Each schema converts to and from
its core class field by field, so a core class or field can be renamed without touching a stored key.
"""

from typing import Annotated, Any, Literal, Self

import shapely
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from tissue_core.generate import Record
from tissue_core.homogeneity import HomogeneityAssessment, MonteCarloStatistic
from tissue_core.model import LayerCoordinate, Parameters
from tissue_core.recipe import Recipe
from tissue_core.statistics import Contact
from tissue_core.window import Window

from .array_codec import decode_array, encode_array


class _Schema(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class StatisticSchema(_Schema):
    """One statistic of the homogeneity test, with its values in the null simulations."""

    observed: float
    null: tuple[float, ...]
    z: float
    p_value: float

    @classmethod
    def from_core(cls, statistic: MonteCarloStatistic) -> Self:
        return cls(observed=statistic.observed, null=statistic.null, z=statistic.z, p_value=statistic.p_value)

    def to_core(self) -> MonteCarloStatistic:
        return MonteCarloStatistic(observed=self.observed, null=self.null, z=self.z, p_value=self.p_value)


class HomogeneitySchema(_Schema):
    """The result of a fit's homogeneity test."""

    p_value: float
    density: StatisticSchema
    composition: StatisticSchema

    @classmethod
    def from_core(cls, assessment: HomogeneityAssessment) -> Self:
        return cls(
            p_value=assessment.p_value,
            density=StatisticSchema.from_core(assessment.density),
            composition=StatisticSchema.from_core(assessment.composition),
        )

    def to_core(self) -> HomogeneityAssessment:
        return HomogeneityAssessment(
            p_value=self.p_value, density=self.density.to_core(), composition=self.composition.to_core()
        )


class LayerCoordinateSchema(_Schema):
    """The coefficients of the layer coordinate, and its strength."""

    terms: tuple[float, ...]
    strength: float


class ParametersSchema(_Schema):
    """A model's fitted parameters. The key `depth` holds the layer coordinate."""

    seed: int
    spacing: float
    bandwidth: float
    kappa: float
    radius: float
    centres: tuple[tuple[float, ...], ...]
    patch_length: float
    patch_smoothness: float
    patch_correlation: float
    trend: bool
    single_patch: bool
    depth: LayerCoordinateSchema
    homogeneity: HomogeneitySchema | None
    section_thickness: float | None = None

    @classmethod
    def from_core(cls, parameters: Parameters) -> Self:
        coordinate, assessment = parameters.layer_coordinate, parameters.homogeneity
        return cls(
            seed=parameters.seed,
            spacing=parameters.spacing,
            bandwidth=parameters.bandwidth,
            kappa=parameters.kappa,
            radius=parameters.radius,
            centres=parameters.compartment_centroids,
            patch_length=parameters.patch_length,
            patch_smoothness=parameters.patch_smoothness,
            patch_correlation=parameters.patch_correlation,
            trend=parameters.has_density_trend,
            single_patch=parameters.has_dominant_component,
            depth=LayerCoordinateSchema(terms=coordinate.coefficients, strength=coordinate.strength),
            homogeneity=HomogeneitySchema.from_core(assessment) if assessment else None,
            section_thickness=parameters.section_thickness,
        )

    def to_core(self) -> Parameters:
        return Parameters(
            seed=self.seed,
            spacing=self.spacing,
            bandwidth=self.bandwidth,
            kappa=self.kappa,
            radius=self.radius,
            compartment_centroids=self.centres,
            patch_length=self.patch_length,
            patch_smoothness=self.patch_smoothness,
            patch_correlation=self.patch_correlation,
            has_density_trend=self.trend,
            has_dominant_component=self.single_patch,
            layer_coordinate=LayerCoordinate(coefficients=self.depth.terms, strength=self.depth.strength),
            homogeneity=self.homogeneity.to_core() if self.homogeneity else None,
            section_thickness=self.section_thickness,
        )


class VolumeSchema(_Schema):
    """What the window of a volume has besides its polygon. `body` is encoded float32 of `body_shape`."""

    z_bounds: tuple[float, float]
    body_shape: tuple[int, int, int] | None = None
    body: str | None = None

    @classmethod
    def from_window(cls, window: Window) -> Self | None:
        """Return the third dimension of `window`, or None if it is flat."""
        if window.z_bounds is None:
            return None
        if window.body is None:
            return cls(z_bounds=window.z_bounds)
        return cls(
            z_bounds=window.z_bounds, body_shape=window.body.shape, body=encode_array(window.body, "<f4")
        )


def decode_window(shape: shapely.Geometry, volume: VolumeSchema | None) -> Window:
    """Return the window of a stored polygon and its `volume`. Raise ValueError if the body is corrupt."""
    if volume is None:
        return Window(shape)
    if volume.body is None or volume.body_shape is None:
        return Window(shape, volume.z_bounds)
    return Window(shape, volume.z_bounds, decode_array(volume.body, "<f4").reshape(volume.body_shape))


class RecipeSchema(_Schema):
    """An ensemble's settings. Keys with a default are absent from format 1."""

    layout: Literal["resample", "copy", "uniform", "random"]
    refine: bool
    variation: float
    thickness: float
    composition_weight: float
    width: float | None
    height: float | None
    type_counts: dict[str, int] | None
    place_like: dict[str, str] | None = None
    contact_from: str | None = None
    contact_to: str | None = None
    contact_scale: float | None = None
    depth: float | None = None
    z_elongation: float = 1.0

    @classmethod
    def from_core(cls, recipe: Recipe) -> Self:
        """Copy by name: the fields of `Recipe` are public, and as fixed as these keys."""
        return cls.model_validate(vars(recipe))

    def to_core(self) -> Recipe:
        return Recipe(**self.model_dump())


class ContactSchema(_Schema):
    """A cohort region's contact between two types, in the source and in its replicates."""

    from_type: str
    to_type: str
    rule: str
    source_cells: int
    source_in_contact: int
    replicate_cells: float
    replicate_in_contact: float
    source: float | None
    replicates: float | None
    low: float | None
    high: float | None
    ratio: float | None
    z: float | None
    verdict: str
    requested: float | None = None

    @classmethod
    def from_core(cls, contact: Contact) -> Self:
        return cls(
            from_type=contact.from_type,
            to_type=contact.to_type,
            rule=contact.rule,
            source_cells=contact.source_cells,
            source_in_contact=contact.source_in_contact,
            replicate_cells=contact.replicate_cells,
            replicate_in_contact=contact.replicate_in_contact,
            source=contact.source,
            replicates=contact.replicates,
            low=contact.low,
            high=contact.high,
            ratio=contact.ratio,
            z=contact.z,
            verdict=contact.verdict,
            requested=contact.requested,
        )


def serialise_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return `recipe` as JSON values under its stored keys."""
    return RecipeSchema.from_core(recipe).model_dump(mode="json")


def serialise_record(record: Record) -> dict[str, float | None]:
    """Return a replicate's convergence metrics under their stored keys."""
    return {
        "degree_ratio": record.degree_ratio,
        "pair_divergence": record.pair_divergence,
        "inside_hard_core": record.inside_hard_core,
        "composition_error": record.composition_error,
        "shape_error": record.shape_error,
        "mixing_error": record.mixing_error,
    }


def _parse_parameters(value: Any) -> Parameters:
    """Accept the core value as it is, or validate and convert its stored form."""
    return value if isinstance(value, Parameters) else ParametersSchema.model_validate(value).to_core()


def _parse_recipe(value: Any) -> Recipe:
    """Accept the core value as it is, or validate and convert its stored form."""
    return value if isinstance(value, Recipe) else RecipeSchema.model_validate(value).to_core()


# Field types that hold a core value in memory, and are read and written through its schema.
StoredParameters = Annotated[
    Parameters,
    PlainValidator(_parse_parameters),
    PlainSerializer(ParametersSchema.from_core, return_type=ParametersSchema),
]
StoredRecipe = Annotated[
    Recipe, PlainValidator(_parse_recipe), PlainSerializer(RecipeSchema.from_core, return_type=RecipeSchema)
]
