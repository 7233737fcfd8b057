// JSON values in localStorage, namespaced by table and shared between tabs. The storage may be
// full or disabled, so no function here throws. Keys and values are a persistent format: they hold
// unsaved corrections, which must survive an upgrade.

/** @typedef {"localStorage" | "sessionStorage"} StorageArea the latter is private to one tab */

const NAMESPACE = `daft-jax:${document.documentElement.dataset.key}:`;

/**
 * Stores `value` under `key`, or removes the key if `value` is undefined.
 * @param {string} key
 * @param {unknown} value
 * @param {StorageArea} area
 * @returns {boolean} true on success
 */
export function writeStorage(key, value, area = "localStorage") {
  try {
    if (value === undefined) globalThis[area].removeItem(NAMESPACE + key);
    else globalThis[area].setItem(NAMESPACE + key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/**
 * @template T
 * @param {string} key
 * @param {T} defaultValue
 * @param {StorageArea} area
 * @returns {T}
 */
export function readStorage(key, defaultValue, area = "localStorage") {
  try {
    return JSON.parse(globalThis[area].getItem(NAMESPACE + key) ?? "null") ?? defaultValue;
  } catch {
    return defaultValue;
  }
}

/**
 * Returns the keys that start with `prefix`, sorted.
 * @param {string} prefix
 */
export function listStorageKeys(prefix) {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(NAMESPACE + prefix));
    return keys.map((key) => key.slice(NAMESPACE.length)).sort();
  } catch {
    return [];
  }
}

export const generateId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
