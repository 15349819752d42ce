"""The shape that all of a region's rows share: its rank map, and its ordering of scores.

Format 1 fixed the stored names: "fence" is the nested boxes, "fenced" an ordering cut to them, and "core" the
inner ball.
"""

from otcp_dist.store.schema import Field, Record

_GEOMETRY = "otcp_dist.conformal.geometry"
_METHODS = "otcp_dist.conformal.methods"

RECORDS = (
    Record(
        "shape",
        f"{_GEOMETRY}.ordering:Shape",
        {"method": "text", "ranks": "rank_map", "ordering": "ordering", "contours": Field("curve?", since=2)},
    ),
    Record("volumes", f"{_GEOMETRY}.ordering:Volumes", {"logs": "array", "errors": "array"}),
    Record(
        "rank_map",
        f"{_GEOMETRY}.ranks:RankMap",
        {
            "whitening": "whitening",
            "transport": "transport",
            "simplex": "bool",
            "shares": "curve",
            "reach": "float",
            "quantile_temperature": Field("float", since=2, before=0.0),
            "quantile_shares": Field("curve?", since=2),
        },
    ),
    Record(
        "whitening",
        f"{_GEOMETRY}.whitening:Whitening",
        {"centre": "array", "scale": "array", "mixing": "array"},
    ),
    Record(
        "transport",
        "otcp_dist.transport.maps:TransportMap",
        {"grid": "array", "potential": "array", "temperature": "float"},
    ),
    Record(
        "solver",
        "otcp_dist.transport.solvers:Solver",
        {
            "grid": "array",
            "kind": "text",
            "regularization": "float",
            "max_iterations": "int?",
            "unique": Field("bool", since=2, before=False),
        },
    ),
    Record("curve", f"{_GEOMETRY}.curve:Curve", {"low": "float", "high": "float", "heights": "array"}),
    Record("ellipsoid", f"{_METHODS}.ellipsoid:Ellipsoid", {"whitening": "whitening"}, family="ordering"),
    Record("box", f"{_METHODS}.box:Box", {"fence": Field("fence", attribute="boxes")}, family="ordering"),
    Record(
        "fenced",
        f"{_GEOMETRY}.boxed:Boxed",
        {
            "inner": "envelope|density",
            "fence": Field("fence", attribute="boxes"),
            "core": Field("core?", attribute="inner_ball"),
            "splices": Field("[splice]", since=2, before=[]),
        },
        family="ordering",
    ),
    Record(
        "fence",
        f"{_GEOMETRY}.nested_boxes:NestedBoxes",
        {"centre": "array", "scale": "array", "levels": "array", "sides": "array"},
    ),
    Record("core", f"{_GEOMETRY}.inner_ball:InnerBall", {"distance": "float", "level": "float"}),
    Record(
        "splice",
        f"{_GEOMETRY}.splices:Splice",
        {"start": "float", "outward": "bool", "whitening": "whitening", "factor": "float"},
        since=2,
    ),
    Record(
        "published",
        f"{_METHODS}.published:Published",
        {"radii": "array", "extents": "array", "unbounded_from": "float", "spread": "whitening"},
        family="ordering",
        since=2,
    ),
    Record("envelope", f"{_GEOMETRY}.envelope:Envelope", {"share": "float", "equivalent": "curve"}),
    Record(
        "density",
        f"{_METHODS}.density:Density",
        {"mixture": "mixture", "whitening": Field("whitening?", since=2)},
    ),
    Record(
        "mixture",
        f"{_GEOMETRY}.mixture:Mixture",
        {"log_weights": "array", "means": "array", "roots": "array"},
    ),
)
