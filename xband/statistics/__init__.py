"""What is estimated. A public class is a spec, whose ``bind`` gives the estimator that does the work."""
