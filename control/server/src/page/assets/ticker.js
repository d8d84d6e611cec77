// A worker. A hidden tab's own timers may run only once a minute, and its title must stay true.

setInterval(() => postMessage(null), 500);
