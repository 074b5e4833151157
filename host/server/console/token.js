// The token is kept in session storage. A new tab gets it from another open tab, or from the URL fragment.

const STORAGE_KEY = "chanbox-token";
const tabChannel = new BroadcastChannel(STORAGE_KEY);

export function getToken() {
  return sessionStorage.getItem(STORAGE_KEY);
}

/** @param {string | null} value */
export function storeTokenAndReload(value) {
  if (value) sessionStorage.setItem(STORAGE_KEY, value);
  else sessionStorage.clear();
  location.reload();
}

/** Removes a token that the host rejected. Drafts stay in session storage for the next sign-in. */
export function invalidateToken() {
  sessionStorage.removeItem(STORAGE_KEY);
  dispatchEvent(new Event("tokeninvalidated"));
}

export function signOut() {
  tabChannel.postMessage({ signOut: true });
  storeTokenAndReload(null);
}

export function initializeToken() {
  const fragmentToken = new URLSearchParams(location.hash.slice(1)).get("token");
  if (fragmentToken) {
    sessionStorage.setItem(STORAGE_KEY, fragmentToken);
    history.replaceState(null, "", "#/");
  }
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
  tabChannel.onmessage = ({ data }) => {
    if (data.signOut) storeTokenAndReload(null);
    else if (data.requestToken && getToken()) tabChannel.postMessage({ token: getToken() });
    else if (data.token && !getToken()) storeTokenAndReload(data.token);
  };
  if (!getToken()) tabChannel.postMessage({ requestToken: true });
}
