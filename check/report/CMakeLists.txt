# Renders a finished report as text or HTML.
muster_library(check_report USES muster_check_common)
