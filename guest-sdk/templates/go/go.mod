module connector

go 1.25

require chanbox v0.0.0

// `chanbox build` generates this directory.
replace chanbox => ./.chanbox/sdk
