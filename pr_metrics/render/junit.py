"""A result as JUnit XML: a test case for the data, and one for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pr_metrics.render.findings import problems
from pr_metrics.render.plain import printable
from pr_metrics.render.terminal import notes, worst_first
from pr_metrics.result import Result

_PLACES = ("dataset", "method", "model", "slice", "class", "average", "kind")


def junit(result: Result) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=printable(result.manifest["name"]))
    data = SubElement(suite, "testcase", classname="data", name="the data is valid")
    if errors := problems(result.validation, "error"):
        SubElement(data, "failure", message=result.verdict).text = "\n".join(errors)
    SubElement(data, "system-out").text = "\n".join([result.verdict, *notes(result.validation)])
    for check in worst_first(result.gates).iter_rows(named=True):
        name = printable(", ".join(check[key] for key in _PLACES if check[key] is not None))
        case = SubElement(suite, "testcase", classname=printable(check["gate"]), name=name)
        status, reason = check["status"], printable(check["reason"])
        if status == "failed":
            SubElement(case, "failure", message=reason).text = reason
        elif status == "passed":
            SubElement(case, "system-out").text = reason
        else:
            SubElement(case, "skipped", message=f"{status}: {reason}")
    counts = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
    suite.attrib |= {key: str(len(suite.findall(path))) for key, path in counts.items()}
    suite.set("errors", "0")
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"
