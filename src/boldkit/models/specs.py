"""The models that come with boldkit. Importing this imports none of them."""

from dataclasses import replace
from functools import partial
from typing import Any

from boldkit.core.registry import TASKS, ModelSpec

_REFERENCES = {
    "Dadi et al., 2019": "Dadi K, Rahim M, Abraham A, Chyzhyk D, Milham M, Thirion B, Varoquaux G (2019). "
    "Benchmarking functional connectome-based predictive models for resting-state fMRI. "
    "NeuroImage 192:115–134.",
    "Farnoosh and Ostadabbas, 2021": "Farnoosh A, Ostadabbas S (2021). Deep Markov factor analysis. "
    "NeurIPS 34.",
    "Gadgil et al., 2020": "Gadgil S, Zhao Q, Pfefferbaum A, Sullivan EV, Adeli E, Pohl KM (2020). "
    "Spatio-temporal graph convolution for resting-state fMRI analysis. MICCAI, 528–538.",
    "Malkiel et al., 2022": "Malkiel I, Rosenman G, Wolf L, Hendler T (2022). "
    "Self-supervised transformers for fMRI representation. MIDL.",
    "Manning et al., 2014": "Manning JR, Ranganath R, Norman KA, Blei DM (2014). Topographic factor "
    "analysis: a Bayesian model for inferring brain networks from neural data. PLoS ONE 9:e94914.",
    "Manning et al., 2018": "Manning JR, Zhu X, Willke TL, Ranganath R, Stachenfeld K, Hasson U, Blei DM, "
    "Norman KA (2018). A probabilistic approach to discovering dynamic full-brain functional connectivity "
    "patterns. NeuroImage 180:243–252.",
    "Riaz et al., 2020": "Riaz A, Asad M, Alonso E, Slabaugh G (2020). DeepFMRI: end-to-end deep learning "
    "for functional connectivity and classification of ADHD using fMRI. J Neurosci Methods 335:108506.",
    "Sennesh et al., 2020": "Sennesh E, Khan Z, Wang Y, Hutchinson JB, Satpute A, Dy J, van de Meent J-W "
    "(2020). Neural topographic factor analysis for fMRI data. NeurIPS 33.",
    "Varoquaux et al., 2010": "Varoquaux G, Baronnet F, Kleinschmidt A, Fillard P, Thirion B (2010). "
    "Detection of brain functional-connectivity difference in post-stroke patients using group-level "
    "covariance modeling. MICCAI.",
    "Vidaurre et al., 2017": "Vidaurre D, Smith SM, Woolrich MW (2017). Brain network dynamics are "
    "hierarchically organized in time. PNAS 114:12827–12832.",
}
_SVM = "a support vector machine on the correlations between"
_IMAGES = ("volume", "surface")
_TFF = {None: "tff:TFF", "classification": "tff:TFFClassifier", "regression": "tff:TFFRegressor"}


def _spec(name: str, where: str | dict[str | None, str], summary: str, **more: Any) -> ModelSpec:
    factory: Any = (
        f"boldkit.models.{where}"
        if isinstance(where, str)
        else {task: f"boldkit.models.{path}" for task, path in where.items()}
    )
    citations = {cited: reference for cited, reference in _REFERENCES.items() if cited in summary}
    if more.get("needs_time"):
        more.setdefault("kinds", ("whole scans", "events"))
    more.setdefault("geometries", (*_IMAGES, "parcels"))
    return ModelSpec(name, factory, summary, citations, **more)


_factors = partial(_spec, tasks=(None,), has_map=False)
_timed = partial(_spec, needs_time=True)
_control = partial(_spec, control=True)

SPECS = [
    _spec(
        "tff",
        _TFF,
        "a transformer over encoded frames (Malkiel et al., 2022)",
        tasks=(None, *TASKS),
        beside="tff-linear",
        fixed={"pretrain": True},
    ),
    _spec(
        "tff-vanilla",
        _TFF,
        "a transformer over encoded frames, without pre-training (Malkiel et al., 2022)",
        fixed={"pretrain": False},
    ),
    _spec(
        "tff-linear",
        "tff.linear:TFFLinear",
        "ridge regression on the frames' principal components, and on the maps that cross-validate",
    ),
    _factors(
        "dmfa", "factors:DMFA", "deep Markov factor analysis (Farnoosh and Ostadabbas, 2021)", needs_time=True
    ),
    _factors("tfa", "factors:TFA", "topographic factor analysis (Manning et al., 2014)"),
    _factors("htfa", "factors:HTFA", "hierarchical topographic factor analysis (Manning et al., 2018)"),
    _factors("ntfa", "factors:NTFA", "neural topographic factor analysis (Sennesh et al., 2020)"),
    _factors("hmm", "hmm:HMM", "a Gaussian hidden Markov model (Vidaurre et al., 2017)", needs_time=True),
    _timed(
        "state-ridge",
        "state_ridge:StateRidge",
        "ridge regression on the occupancy, dwell times and transitions of brain states",
        has_map=False,
    ),
    _timed(
        "stgcn",
        "region_networks:STGCN",
        "a spatio-temporal graph convolutional network on region series, after Gadgil et al., 2020",
    ),
    _timed(
        "deep-fmri",
        "region_networks:DeepFMRI",
        "an end-to-end connectivity network on region series, after Riaz et al., 2020",
    ),
    _timed("roi-svm", "connectivity:RoiSvm", f"{_SVM} regions", takes_connectomes=True),
    _timed("ica-svm", "connectivity:IcaSvm", f"{_SVM} spatially independent components", geometries=_IMAGES),
    _timed(
        "dmfa-svm",
        "dmfa_svm:DmfaSvm",
        f"{_SVM} the weights of deep Markov factor analysis (Farnoosh and Ostadabbas, 2021)",
    ),
    _timed(
        "tangent",
        "connectivity:Tangent",
        "ridge regression on connectomes in tangent space (Varoquaux et al., 2010; Dadi et al., 2019)",
        takes_connectomes=True,
    ),
    _spec("voxel-linear", "voxels:VoxelLinear", "ridge regression on screened voxels", geometries=_IMAGES),
    _spec(
        "best",
        "best:Best",
        "a stack of models, linear unless others were named, weighted by inner cross-validation",
        takes_connectomes=True,
    ),
    _control(
        "mean-image",
        "voxels:MeanImage",
        "ridge regression on screened voxels of each scan's temporal mean",
        geometries=_IMAGES,
    ),
    _control("covariates", "controls:Covariates", "ridge regression on covariates alone", has_map=False),
    _control(
        "constant", "controls:Constant", "equal odds for every class, or the training mean", has_map=False
    ),
]


def _features(name: str, kind: str, summary: str, **more: Any) -> ModelSpec:
    return ModelSpec(name, f"boldkit.features.{kind}Features", summary, **more)


def _tangent(name: str, estimate: str, summary: str, **more: Any) -> ModelSpec:
    fixed = {"estimate": estimate, "mean": "arithmetic"}
    return _features(name, "connectivity:Tangent", summary, kinds=_SCANS, fixed=fixed, **more)


_SCANS, _EVENTS = ("whole scans",), ("events",)
MEMBERS = [
    _tangent(
        "steady-tangent",
        "steady",
        "the tangent space of frames that are scaled to one size",
        takes_connectomes=True,
    ),
    _tangent("slow-tangent", "slow", "the same below 0.125 Hz"),
    _tangent("tangent", "shrunk", "the tangent space of Ledoit and Wolf's estimate", takes_connectomes=True),
    _features(
        "correlation",
        "connectivity:Correlation",
        "Pearson's correlations",
        kinds=_SCANS,
        takes_connectomes=True,
    ),
    _features("spectrum", "regions:Spectrum", "each region's power by band", kinds=_SCANS),
    _features("lagged", "timing:Lagged", "which of two regions leads", kinds=_SCANS),
    _features("frames", "voxels:Frame", "an event's single frames", kinds=_EVENTS, geometries=_IMAGES),
    _features(
        "response",
        "regions:Response",
        "each region's mean",
        kinds=(*_EVENTS, "activation maps"),
        geometries=["parcels"],
    ),
    _features("voxels", "voxels:Voxel", "one map of each sample", geometries=_IMAGES),
    _features(
        "smoothed-voxels", "voxels:Voxel", "that map, blurred", geometries=_IMAGES, fixed={"smoothed": True}
    ),
    # It rescales each image, and an activation map's scale carries signal.
    replace(
        next(one for one in SPECS if one.name == "tff-linear"), kinds=("whole scans", "events", "3D images")
    ),
    _features("window", "timing:Window", "all frames of an event", kinds=_EVENTS, needs_time=True),
]
"""What `best` tries on the samples that each takes, unless others are named."""
UNNAMED = [
    _spec("borrowing", "borrowing:Borrowing", "a sum of a lab's own model and borrowed ones"),
    _spec(
        "tff-0.1",
        {None: "tff.retired:PooledTFF", **dict.fromkeys(TASKS, "tff.retired:HybridTFF")},
        "the default TFF of release 0.1.0",
        tasks=(None, *TASKS),
    ),
]
"""Models that bundles hold, and that nobody can name."""
CONTROLS = [spec.name for spec in SPECS if spec.control]

_TFF_DEPARTS = (
    "its linear encoder, a narrower transformer, and a head on every token that starts in closed form"
)
_SVM_DEPARTS = "keeping the correlations' signs and tuning the share of edges"
DEPARTURES = {
    "tff": f"its pre-training, which predicts a window's surroundings, {_TFF_DEPARTS}",
    "tff-vanilla": _TFF_DEPARTS,
    "stgcn": "having one narrow block, a graph of partial correlations and a head on every region",
    "deep-fmri": "a smaller encoder, and pairing regions by the correlation of their encodings",
    **dict.fromkeys(("roi-svm", "ica-svm"), _SVM_DEPARTS),
    "dmfa-svm": f"a transition that reads several frames' weights and is trained on their likelihood, "
    f"{_SVM_DEPARTS}",
}
"""How the default preset differs from the published method, for a methods paragraph."""
PRETRAINED = ("tff", "tff-linear")
"""The network, and the linear model that stands beside it with the same unlabelled people."""
OF_REGIONS = ("tangent", "roi-svm", "stgcn", "deep-fmri")
"""Given an atlas, these read nothing but its regions' series. The first two are linear."""
