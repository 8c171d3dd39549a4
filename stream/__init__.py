"""Events, their readers and producers, the Faust agent, and the graph that it writes."""
