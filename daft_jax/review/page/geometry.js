// Polyline geometry. Arc length, resampling and the spline match input_pipeline/geometry/curves.py.

const MIN_SEGMENT_LENGTH = 1e-6;
const SPLINE_OVERSAMPLING = 10;
const MAX_STROKE_POINTS = 400;
const SMOOTHING_RADIUS = 3;

/**
 * @param {Point} a
 * @param {Point} b
 */
export const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/**
 * Returns the first index whose value is at least `target`, or the length if there is none.
 * @param {ArrayLike<number>} sortedValues
 * @param {number} target
 */
export function findLowerBound(sortedValues, target) {
  let [low, high] = [0, sortedValues.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sortedValues[middle] < target) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Returns the index of the value nearest to `target`. A tie goes to the larger value.
 * @param {ArrayLike<number>} sortedValues
 * @param {number} target
 */
export function findNearestValueIndex(sortedValues, target) {
  const index = Math.min(findLowerBound(sortedValues, target), sortedValues.length - 1);
  const isPreviousNearer = index && target - sortedValues[index - 1] < sortedValues[index] - target;
  return isPreviousNearer ? index - 1 : index;
}

/**
 * @param {Point[]} points
 * @param {Point} target
 */
export function findNearestPointIndex(points, target) {
  const distances = points.map((point) => computeDistance(point, target));
  return distances.indexOf(Math.min(...distances));
}

/**
 * Returns the cumulative arc length at each point. It increases strictly, even at duplicate points.
 * @param {Point[]} points
 */
export function computeArcLengths(points) {
  let arcLength = 0;
  return points.map((point, index) => {
    if (index > 0) arcLength += computeDistance(point, points[index - 1]) + MIN_SEGMENT_LENGTH;
    return arcLength;
  });
}

/**
 * Locates samples at equal steps of arc length: each is a fraction `t` along segment `segment`.
 * @param {number[]} arcLengths
 * @param {number} sampleCount
 */
function locateUniformSamples(arcLengths, sampleCount) {
  const totalLength = arcLengths[arcLengths.length - 1];
  return Array.from({ length: sampleCount }, (_, sampleIndex) => {
    const arcLength = (totalLength * sampleIndex) / Math.max(sampleCount - 1, 1);
    const segment = clamp(findLowerBound(arcLengths, arcLength) - 1, 0, arcLengths.length - 2);
    const t = (arcLength - arcLengths[segment]) / (arcLengths[segment + 1] - arcLengths[segment]);
    return { segment, t };
  });
}

/**
 * Builds a point by evaluating `getCoordinate` for axis 0 (x) and axis 1 (y).
 * @param {(axis: number) => number} getCoordinate
 * @returns {Point}
 */
export const buildPoint = (getCoordinate) => [getCoordinate(0), getCoordinate(1)];

/**
 * Returns `pointCount` points at equal steps of arc length along a polyline.
 * @param {Point[]} points
 * @param {number} pointCount
 */
export const resamplePolyline = (points, pointCount) =>
  locateUniformSamples(computeArcLengths(points), pointCount).map(({ segment, t }) =>
    interpolatePolyline(points, segment + t),
  );

/**
 * Returns the point of a polyline at a fractional index.
 * @param {Point[]} points
 * @param {number} index
 */
export function interpolatePolyline(points, index) {
  const segment = Math.min(Math.floor(index), points.length - 2);
  const t = index - segment;
  return buildPoint((axis) => points[segment][axis] * (1 - t) + points[segment + 1][axis] * t);
}

/**
 * Returns the fractional index of the point of a polyline that is nearest to `target`.
 * @param {Point[]} points
 * @param {Point} target
 */
export function projectOntoPolyline(points, target) {
  const indices = points.slice(1).map(([endX, endY], segment) => {
    const [x, y] = points[segment];
    const dotProduct = (target[0] - x) * (endX - x) + (target[1] - y) * (endY - y);
    return segment + clamp(dotProduct / ((endX - x) ** 2 + (endY - y) ** 2) || 0, 0, 1);
  });
  const projections = indices.map((index) => interpolatePolyline(points, index));
  return indices[findNearestPointIndex(projections, target)];
}

/**
 * Evaluates a cubic Hermite spline at `positions`. Its tangents are weighted by chord length, so it
 * does not fold where two points are close. A point affects it up to two knots away, and it is
 * constant beyond the end knots.
 * @param {number[]} knots in increasing order
 * @param {Point[]} points the spline's value at each knot
 * @param {number[]} positions
 */
export function evaluateLocalSpline(knots, points, positions) {
  const lastIndex = knots.length - 1;
  const chords = points.slice(1).map((end, index) => {
    const start = points[index];
    const length = computeDistance(start, end) || MIN_SEGMENT_LENGTH;
    return { length, direction: buildPoint((axis) => (end[axis] - start[axis]) / length) };
  });
  const tangents = points.map((_, index) => {
    const [lhs, rhs] = [chords[index - 1] ?? chords[index], chords[index] ?? chords[index - 1]];
    if (!lhs) return points[index]; // a single knot has no segment that uses its tangent
    const weight = rhs.length / (lhs.length + rhs.length);
    return buildPoint((axis) => weight * lhs.direction[axis] + (1 - weight) * rhs.direction[axis]);
  });
  return positions.map((position) => {
    const right = findLowerBound(knots, position);
    if (right === 0 || right > lastIndex) return points[Math.min(right, lastIndex)];
    const left = right - 1;
    const t = (position - knots[left]) / (knots[right] - knots[left]);
    const u = 1 - t;
    return buildPoint((axis) => {
      const valueTerm =
        u * u * (1 + 2 * t) * points[left][axis] + t * t * (1 + 2 * u) * points[right][axis];
      const tangentTerm = u * t * (u * tangents[left][axis] - t * tangents[right][axis]);
      return valueTerm + chords[left].length * tangentTerm;
    });
  });
}

/**
 * Returns a natural cubic spline's second derivative at each knot, divided by 6.
 * The tridiagonal system is solved with the Thomas algorithm.
 * @param {number[]} values one coordinate of each knot
 * @param {number[]} chordLengths
 */
function solveSplineMoments(values, chordLengths) {
  const upperDiagonal = values.map(() => 0);
  const moments = values.map(() => 0);
  const slopes = chordLengths.map((length, i) => (values[i + 1] - values[i]) / length);
  for (let i = 1; i < chordLengths.length; i++) {
    const previousLength = chordLengths[i - 1];
    const pivot = 2 * (previousLength + chordLengths[i]) - previousLength * upperDiagonal[i - 1];
    upperDiagonal[i] = chordLengths[i] / pivot;
    moments[i] = (slopes[i] - slopes[i - 1] - previousLength * moments[i - 1]) / pivot;
  }
  for (let i = chordLengths.length - 1; i > 0; i--) moments[i] -= upperDiagonal[i] * moments[i + 1];
  return moments;
}

/**
 * Returns `pointCount` equally spaced points on the natural cubic spline through `knots`, which is
 * parameterized by chord length.
 * @param {Point[]} knots
 * @param {number} pointCount
 */
export function interpolateSpline(knots, pointCount) {
  const arcLengths = computeArcLengths(knots);
  const chordLengths = arcLengths.slice(1).map((end, index) => end - arcLengths[index]);
  const moments = [0, 1].map((axis) => {
    const values = knots.map((knot) => knot[axis]);
    return solveSplineMoments(values, chordLengths);
  });
  const samples = locateUniformSamples(arcLengths, SPLINE_OVERSAMPLING * pointCount);
  const densePoints = samples.map(({ segment, t }) =>
    buildPoint((axis) => {
      const u = 1 - t;
      const linearTerm = u * knots[segment][axis] + t * knots[segment + 1][axis];
      const moment = (1 + u) * moments[axis][segment] + (1 + t) * moments[axis][segment + 1];
      return linearTerm - u * t * chordLengths[segment] ** 2 * moment;
    }),
  );
  return resamplePolyline(densePoints, pointCount);
}

/**
 * Removes hand tremor from a stroke: resamples it to about one point per pixel, and applies a
 * moving average. The endpoints are preserved.
 * @param {Point[]} points
 */
export function smoothStroke(points) {
  const length = computeArcLengths(points).at(-1) ?? 0;
  const samples = resamplePolyline(points, clamp(Math.round(length), 2, MAX_STROKE_POINTS));
  return samples.map((_, index) => {
    const radius = Math.min(SMOOTHING_RADIUS, index, samples.length - 1 - index);
    const neighbours = samples.slice(index - radius, index + radius + 1);
    return buildPoint(
      (axis) => neighbours.reduce((sum, point) => sum + point[axis], 0) / neighbours.length,
    );
  });
}
