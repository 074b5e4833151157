// This file lets the package declare a function that has no body.
