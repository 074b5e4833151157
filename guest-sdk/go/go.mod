module chanbox

go 1.25
