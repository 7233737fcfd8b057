import assert from "node:assert/strict";
import { describe, it } from "node:test";
import {
  computeArcLengths,
  computeDistance,
  findLowerBound,
  findNearestPointIndex,
  findNearestValueIndex,
  interpolateSpline,
  resamplePolyline,
  smoothStroke,
} from "../../../daft_jax/review/page/geometry.js";
import { assertClose, createRandomArch, forEachSeed } from "./helpers.js";
import pythonCases from "./python-geometry.json" with { type: "json" };

/** Converts [x0, y0, x1, y1, ...] to points. */
const toPoints = (...coordinates) =>
  Array.from({ length: coordinates.length / 2 }, (_, index) =>
    coordinates.slice(2 * index, 2 * index + 2),
  );

const getSurface = ({ landmarks }) => landmarks.slice(0, 11).filter(Boolean);

describe("findLowerBound", () => {
  it("returns the first of equal values, and the length if all are smaller", () => {
    const actual = [0, 1, 2, 3, 7, 8].map((target) => findLowerBound([1, 3, 3, 7], target));
    assert.deepEqual(actual, [0, 0, 1, 1, 3, 4]);
    assert.equal(findLowerBound([], 1), 0);
  });

  it("matches a linear search", () =>
    forEachSeed((random) => {
      const values = Float64Array.from({ length: 30 * random() }, () => Math.floor(20 * random()));
      values.sort();
      for (let target = -1; target <= 21; target++) {
        const expected = values.filter((value) => value < target).length;
        assert.equal(findLowerBound(values, target), expected);
      }
    }));
});

describe("findNearestValueIndex", () => {
  it("clamps to the ends, and gives a tie to the larger value", () => {
    const actual = [-5, 1.9, 2, 6.9, 99].map((target) => findNearestValueIndex([0, 4, 10], target));
    assert.deepEqual(actual, [0, 0, 1, 1, 2]);
  });
});

describe("findNearestPointIndex", () => {
  it("uses Euclidean distance", () => {
    assert.equal(findNearestPointIndex(toPoints(0, 5, 3, 3, 4, 4), [0, 0]), 1);
  });
});

describe("computeArcLengths", () => {
  it("accumulates segment lengths from zero", () => {
    assertClose(computeArcLengths(toPoints(0, 0, 3, 4, 3, 16)), [0, 5, 17]);
  });

  it("increases strictly at duplicate points", () => {
    const [, beforeDuplicate, afterDuplicate] = computeArcLengths(toPoints(0, 0, 1, 0, 1, 0));
    assert.ok(afterDuplicate > beforeDuplicate);
  });

  it("matches Python", () => {
    for (const pythonCase of pythonCases)
      assertClose(computeArcLengths(getSurface(pythonCase)), pythonCase.arcLengths);
  });
});

describe("resamplePolyline", () => {
  it("spaces points by arc length around a corner", () => {
    const actual = resamplePolyline(toPoints(0, 0, 6, 0, 6, 2), 5);
    assertClose(actual, toPoints(0, 0, 2, 0, 4, 0, 6, 0, 6, 2));
  });

  it("returns finite points for a polyline of zero length", () => {
    assertClose(resamplePolyline(toPoints(5, 7, 5, 7), 3), toPoints(5, 7, 5, 7, 5, 7));
  });

  it("commutes with reversal", () =>
    forEachSeed((random) => {
      const points = createRandomArch(random);
      const expected = resamplePolyline(points, 23).toReversed();
      assertClose(resamplePolyline(points.toReversed(), 23), expected);
    }));

  it("matches Python", () => {
    for (const pythonCase of pythonCases)
      assertClose(resamplePolyline(getSurface(pythonCase), 7), pythonCase.resampledPoints);
  });
});

describe("interpolateSpline", () => {
  it("is a straight line through collinear knots", () => {
    const actual = interpolateSpline(toPoints(0, 0, 1, 2, 8, 16), 5);
    assertClose(actual, toPoints(0, 0, 2, 4, 4, 8, 6, 12, 8, 16));
  });

  it("matches the closed form for three symmetric knots", () => {
    for (const [x, y] of interpolateSpline(toPoints(-1, 0, 0, 1, 1, 0), 100))
      assertClose(y, 1 - 1.5 * x ** 2 + 0.5 * Math.abs(x) ** 3);
  });

  it("passes through every knot, at equal steps", () =>
    forEachSeed((random) => {
      const knots = createRandomArch(random);
      const points = interpolateSpline(knots, 500);
      const step = computeArcLengths(points).at(-1) / 499;
      assertClose([points[0], points.at(-1)], [knots[0], knots.at(-1)]);
      for (const knot of knots)
        assert.ok(computeDistance(knot, points[findNearestPointIndex(points, knot)]) < 0.51 * step);
      for (let index = 1; index < points.length; index++)
        assertClose(computeDistance(points[index - 1], points[index]), step, 1e-3);
    }));

  it("commutes with rotation and translation", () =>
    forEachSeed((random) => {
      const knots = createRandomArch(random);
      const angle = 2 * Math.PI * random();
      const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
      const transformPoint = ([x, y]) => [cos * x - sin * y + 17, sin * x + cos * y - 40];
      const expected = interpolateSpline(knots, 100).map(transformPoint);
      assertClose(interpolateSpline(knots.map(transformPoint), 100), expected);
    }));
});

describe("smoothStroke", () => {
  it("attenuates jitter, and preserves the endpoints", () => {
    const stroke = Array.from({ length: 101 }, (_, x) => [x, x % 2 ? 1 : -1]);
    const actual = smoothStroke(stroke);
    assertClose([actual[0], actual.at(-1)], [stroke[0], stroke.at(-1)]);
    for (const [, y] of actual.slice(3, -3)) assertClose(y, 0, 0.25);
  });

  it("returns one point per pixel, but from 2 to 400", () => {
    const actual = [0.2, 50, 5000].map((length) => smoothStroke(toPoints(0, 0, length, 0)).length);
    assert.deepEqual(actual, [2, 50, 400]);
  });
});
