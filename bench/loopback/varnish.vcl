vcl 4.1;

backend default { .host = "ORIGIN"; }

# By itself Varnish asks the origin for gzip whatever the client's spelling, keeps that one
# copy, collapses requests, and keeps its connections to the origin open.
sub vcl_recv {
	if (req.http.Cookie) {
		set req.http.Cookie = regsuball(req.http.Cookie, "(?:^|; *)(?:_ga|_ga_\w+|_gid|_fbp)=[^;]*", "");
		if (req.http.Cookie == "") {
			unset req.http.Cookie;
		}
	}
}
