vcl 4.1;

backend default { .host = "ORIGIN"; }

# By itself Varnish asks the origin for gzip whatever the client's spelling, keeps that one
# copy, collapses requests, and keeps its connections to the origin open.
sub vcl_recv {
	# German, if it is named before English.
	if (req.http.Accept-Language ~ "^(?:(?!en)[^,]*,)*de") {
		set req.http.Accept-Language = "de";
	} else {
		set req.http.Accept-Language = "en";
	}
	if (req.http.Cookie) {
		set req.http.Cookie = regsuball(req.http.Cookie, "(?:^|; *)(?:_ga|_ga_\w+|_gid|_fbp)=[^;]*", "");
		if (req.http.Cookie == "") {
			unset req.http.Cookie;
		}
	}
}

sub vcl_hash {
	hash_data(req.http.Accept-Language);
}
